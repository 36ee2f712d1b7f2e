"""clusterjit.einsum and its plans. A call that has been seen before runs none of this."""
