"""From images and a source of features to each layer's scores."""
