"""A small compiler for small networks, which builds in a second or two and leaves nothing between its loops.

`lowering` turns a trace into statements, `fusion` nests them in shared loops, `workspace` places what they work out,
`source` writes them as C++, and `library` builds and calls that. A trace with an operation that `operations` lacks, or
with another type than float32, is left to Inductor.
"""
