"""Methods and networks by name. They are imported on use, so listing them is quick."""

METHODS = {
    "standard": "lightning_modules.methods.standard:Standard",
    "dividemix": "lightning_modules.methods.dividemix:DivideMix",
    "sieve": "lightning_modules.methods.sieve:Sieve",
    "gce": "lightning_modules.methods.gce:GCE",
    "sce": "lightning_modules.methods.sce:SCE",
    "nce_rce": "lightning_modules.methods.nce_rce:NCERCE",
    "coteaching": "lightning_modules.methods.coteaching:CoTeaching",
    "jocor": "lightning_modules.methods.jocor:JoCoR",
    "elr": "lightning_modules.methods.elr:ELR",
    "elr_plus": "lightning_modules.methods.elr_plus:ELRPlus",
    "sop": "lightning_modules.methods.sop:SOP",
    "sop_plus": "lightning_modules.methods.sop_plus:SOPPlus",
    "probe": "lightning_modules.methods.probe:Probe",
}
DEFAULT_METHOD = next(iter(METHODS))
# Each is `create(channels, classes, **options) -> nn.Module`, and is given the images' `size` if it
# has that parameter. Any other name is timm's.
NETWORKS = {
    "resnet18": "lightning_modules.networks.resnets:resnet18",
    "preact_resnet18": "lightning_modules.networks.resnets:preact_resnet18",
    "small_cnn": "lightning_modules.networks.plain:small_cnn",
    "cifar_resnet34": "lightning_modules.networks.resnets:cifar_resnet34",
    "cifar_resnet50": "lightning_modules.networks.resnets:cifar_resnet50",
    "mlp": "lightning_modules.networks.plain:mlp",
    "cnn4": "lightning_modules.networks.plain:cnn4",
    "cnn7": "lightning_modules.networks.plain:cnn7",
    "cnn8": "lightning_modules.networks.plain:cnn8",
    "cnn9": "lightning_modules.networks.plain:cnn9",
}
