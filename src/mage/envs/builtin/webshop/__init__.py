"""WebShop: search a shop's text pages and buy the product that an instruction asks for."""

from mage.envs.builtin.webshop.environment import WebShop

ENVIRONMENT = WebShop
