"""The torch modules that training, acting and export share."""
