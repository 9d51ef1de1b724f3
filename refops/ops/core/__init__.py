"""What every operator is built from: the base class, its fields, and the shared primitives."""
