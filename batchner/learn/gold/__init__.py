"""One reader for each format of labelled data, all giving text plus character spans."""
