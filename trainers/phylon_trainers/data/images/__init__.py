"""Reading images: built-in sets, `.npz` files and folders."""
