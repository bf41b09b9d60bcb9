"""Methods and networks by name. They are imported on use, so listing them is quick."""

METHODS = {
    "standard": "lightning_modules.standard:Standard",
    "dividemix": "lightning_modules.dividemix:DivideMix",
    "sieve": "lightning_modules.sieve:Sieve",
}
# Each is `create(channels, classes, **options) -> nn.Module`. Any other name is timm's.
NETWORKS = {
    "resnet18": "lightning_modules.networks:resnet18",
    "preact_resnet18": "lightning_modules.networks:preact_resnet18",
    "small_cnn": "lightning_modules.networks:small_cnn",
}
