"""Stands as a function's script in `sys.argv`, for libraries that start further ranks by running that again."""

import sys

if __name__ == "__main__":
    del sys.path[0]  # this folder, whose modules would hide others
    from sweeps.node.process.call import call_again

    call_again()
