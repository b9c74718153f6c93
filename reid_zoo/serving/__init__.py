"""TensorFlow Serving: export, client and local server."""
