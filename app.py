"""The entry point that a Hugging Face Space runs."""

from faceshell.ui.app import serve

if __name__ == "__main__":
    serve()
