"""Small models, trained in each common way, on which batchner is compared with pipeline()."""
