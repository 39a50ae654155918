"""One module for each section. One that sets `ON_REQUEST = True` runs only when it is named."""
