"""TensorBoard's event files, written without its slow Python checksum."""
