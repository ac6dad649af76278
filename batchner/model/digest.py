from batchner.model.checkpoint import weights_digest as weights_digest  # FORWARD
