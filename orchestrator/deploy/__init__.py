"""Using a trained model: prediction on image files, and export to other runtimes."""
