"""Policies as people state them, and what they do in given states.

forms.py, rules.py          tables, steps and rules, as they are passed and read from files
stated.py, choices.py       any of them on features, as one function from states to choices
trees.py, rulings.py        the search for the best rules, within bans.py and limits.py
applying.py                 a policy's action for new rows
"""
