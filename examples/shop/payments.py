import time


def charge(customer, amount):
    """Stands in for a payment provider: slow enough that a customer clicks twice."""
    time.sleep(1)
