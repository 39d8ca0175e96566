"""A small made-up catalogue, for trying the environment without the official files."""

from random import Random

from mage.envs.builtin.webshop.catalogue import Annotation, Catalogue, Listing, Product, make_product

_PER_KIND = 20
_BRANDS = ("Alder", "Brio", "Corvo", "Dunmore", "Elko", "Fenwick", "Galena", "Halden")
_COLOURS = ("black", "blue", "green", "orange", "white", "yellow")
_SIZES = ("small", "medium", "large")
# A department's kinds of product, and the attributes that they may have.
_DEPARTMENTS = {
    "beauty": (("shampoo", "lotion"), ("cruelty free", "long lasting", "travel size", "unscented", "vegan")),
    "electronics": (
        ("speaker", "headset"),
        ("wireless", "fast charging", "waterproof", "portable", "stereo"),
    ),
    "fashion": (("shirt", "jacket"), ("machine wash", "slim fit", "quick drying", "organic cotton", "lined")),
    "garden": (("bench", "lantern"), ("solid wood", "easy assembly", "rust proof", "foldable", "handmade")),
    "grocery": (("granola", "tea"), ("gluten free", "low sugar", "fair trade", "resealable", "high fibre")),
}


def generate_catalogue() -> Catalogue:
    rng = Random(0)
    products: dict[str, Product] = {}
    instructions = {}
    for department, (kinds, qualities) in _DEPARTMENTS.items():
        for kind in kinds * _PER_KIND:
            asin = f"G{len(products):09d}"
            attributes = rng.sample(qualities, 3)
            options = {"size": rng.sample(_SIZES, 2), "color": rng.sample(_COLOURS, 2)}
            offered = list(options.items())[: rng.randrange(3)]
            listing = {
                "asin": asin,
                "name": f"{rng.choice(_BRANDS)} {attributes[0]} {kind}",
                "full_description": f"This {kind} is {attributes[1]}.",
                "small_description": attributes[1:],
                "pricing": f"${rng.randrange(5, 90)}.99",
                "category": department,
                "query": kind,
                "product_category": f"{department} › {kind}",
                "customization_options": {name: [{"value": v} for v in values] for name, values in offered},
            }
            products[asin] = make_product(Listing.model_validate(listing), attributes)
            wanted = rng.sample(attributes, 2)
            text = f"Find me {', '.join(wanted)} {kind}"
            instructions[asin] = [Annotation(instruction=text, instruction_attributes=wanted)]
    return Catalogue("generated catalogue (not the benchmark)", products, instructions)
