"""The data sources. They read and split data, and know no model."""
