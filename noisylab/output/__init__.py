"""What leaves the program: files, pages and the terminal, and the formats that are stored."""
