"""Which files count as code, for the trace and for the copy that a results folder keeps."""

SCRIPT_SUFFIXES = (".py", ".sh", ".r", ".jl", ".js")  # that an interpreter is given on its command line
_OTHERS = "pyi pyx pxd bash zsh sbatch pl rb lua ts c cc cpp cxx h hpp cu cuh rs go java f90 m cmake jinja jinja2 j2"
SOURCE_SUFFIXES = (*SCRIPT_SUFFIXES, *(f".{ending}" for ending in _OTHERS.split()))
CONFIG_SUFFIXES = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".gin", ".jsonnet", ".libsonnet")
CODE_SUFFIXES = SOURCE_SUFFIXES + CONFIG_SUFFIXES  # JSON is as often data or output, so it is not among them
FOREIGN_MARKS = ("pyvenv.cfg", "conda-meta", "journal.jsonl")  # of environments and results folders
