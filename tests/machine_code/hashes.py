"""Turns the rows of dump_kernels into a hash of each kernel's machine code, beside the case that runs it."""

import hashlib
import json
import sys

from listing import machine_code_of


def hash_of(cubin):
    return hashlib.sha256(machine_code_of(cubin)).hexdigest()[:16]


def lines_of(rows):
    # What follows ", by " is the candidate's name, which a rename may change.
    return sorted(f"{row['name'].partition(', by ')[0]}: {hash_of(row['path'])}" for row in rows)


if __name__ == "__main__":
    print("\n".join(lines_of(map(json.loads, sys.stdin))))
