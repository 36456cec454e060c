"""What runs on a node. Standard library only: nodes need nothing but Ray and the user's libraries."""
