"""Genomes of pretrained networks, with the stages that a head reads from them."""
