"""Reading and writing the XSpace file format, in constant memory."""
