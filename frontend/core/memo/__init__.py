"""Evaluates equal calls once, as the layers of a model are, and copies the result for the others.

A call is *recorded* with all that it asks of its surroundings. A later call with arguments of the
same form asks those questions again, about its own objects. If each answer has the same form too,
evaluating it would take the same course, so it gets a copy of the recorded operations. Whatever
cannot be asked again or copied makes the call `Unusual`, and it is evaluated each time.
"""
