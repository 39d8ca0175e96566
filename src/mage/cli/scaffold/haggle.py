"""Sell lamps to a customer with a hidden budget. The same customer comes back in every episode."""

import mage

PRICES = ("2", "3", "4", "8")
BUDGETS = {"miser": 2, "student": 3, "clerk": 4, "collector": 8}


class Sale(mage.Episode):
    def __init__(self, customer: mage.Opponent) -> None:
        self.customer = customer
        self.price = 0
        self.opening = mage.Step("The customer asks the price.", PRICES)

    def step(self, action: str) -> mage.Step:
        if self.price:  # the price is named, so this is the answer of a model that plays the customer
            return self.settle(action == "accept", f"refused {self.price}")
        if action not in PRICES:
            return mage.Step("That is no price. They leave.", ending=mage.Ending.LOSS, valid=False)
        self.price = int(action)
        if not self.customer.scripted:
            return mage.Step(f"The seller asks {action} coins.", ("accept", "refuse"), for_opponent=True)
        budget = self.customer.params["budget"]
        return self.settle(self.price <= budget, f"would pay {budget}")

    def settle(self, sold: bool, complaint: str) -> mage.Step:
        if sold:
            return mage.Step(f"They paid {self.price}.", reward=self.price, ending=mage.Ending.WIN)
        return mage.Step(f"No sale. They {complaint}.", ending=mage.Ending.LOSS)


class Haggle(mage.Environment):
    rules = "Sell a lamp for 2, 3, 4 or 8 coins. Earn all you can."
    opponents = tuple(mage.Opponent(name, {"budget": budget}) for name, budget in BUDGETS.items())
    hosts_players = True
    opponent_rules = "You are a customer who wants a lamp. The seller names a price: accept or refuse."

    def start(self, task: mage.Task, seed: int) -> Sale:
        assert task.opponent
        return Sale(task.opponent)
