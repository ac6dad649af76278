from batchner.model.int8 import calibration_texts as calibration_texts  # FORWARD
