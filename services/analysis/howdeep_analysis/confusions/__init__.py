"""Which classes people and layers confuse, in tasks that ask for the class."""
