"""Genomes are frozen values, and operators are functions of a genome and a generator."""
