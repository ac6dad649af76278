from batchner.model.kernels.plain import OneDnnKernels as OneDnnKernels  # FORWARD
