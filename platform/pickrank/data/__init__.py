"""From files of picks to packed tensors."""
