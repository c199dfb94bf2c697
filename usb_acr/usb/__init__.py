"""Everything about USB, and the only importer of semilearn. Read `algorithm.py`, `mixin.py`, `adapter.py`.

Importing semilearn imports those three, so call `startup.import_semilearn` before importing a module here.
"""
