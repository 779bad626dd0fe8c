"""Writes the examples' data. All of it is made up, from model-written phrases and a seeded rule.

Phrases recur far more than in a real log, so the figures that it gives are flattering.
"""

import csv
import json
import math
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

HERE = Path(__file__).parent
chance = random.Random(0)

# An id, its canned reply, and what people write. As in any firm, some of the routing is a habit
# that no pretrained model could know: damage means a refund, and a double charge needs a person.
TOPICS = {
    "reset_password": (
        "Reset your password",
        "I forgot my password|I can't get into my account|the sign-in page keeps rejecting me|"
        "I'm locked out|the login code never arrives|my password stopped working|"
        "it says too many attempts",
    ),
    "track_order": (
        "Track an order",
        "where is my parcel|my {thing} has not come yet|when will the {thing} get here|"
        "has the {thing} shipped|I've been waiting {days} days for my {thing}|"
        "the courier never showed up",
    ),
    "refund": (
        "Start a return and refund",
        "I want my money back|the {thing} arrived broken|you sent the wrong {thing}|"
        "the {thing} is the wrong size|the {thing} stopped working after {days} days|"
        "the box was crushed in delivery",
    ),
    "change_address": (
        "Change the delivery address",
        "I have moved house|please send the {thing} to my office|I typed the wrong postcode|"
        "can the {thing} go to my neighbour|I won't be home for {days} days",
    ),
    "cancel_subscription": (
        "Cancel the subscription",
        "stop my membership|I don't want the monthly box any more|please don't renew|"
        "stop charging me every month|how do I leave the club",
    ),
    "invoice": (
        "Download an invoice",
        "I need a receipt for the {thing}|my accountant wants proof of purchase|"
        "can you add our VAT number|I have to claim the {thing} on expenses|"
        "what did I pay for the {thing}",
    ),
    "discount_code": (
        "Apply a discount code",
        "my voucher is not accepted|is there a student price|the {thing} was cheaper last week|"
        "I forgot to enter my coupon|do you have any offers on a {thing}",
    ),
    "talk_to_a_person": (
        "Talk to a person",
        "I was charged twice for the {thing}|someone else has used my account|"
        "I want to complain|the {thing} caught fire|I have written {days} times already|"
        "my lawyer will be in touch",
    ),
}
THINGS = ("kettle", "jacket", "lamp", "charger", "chair", "blender", "backpack", "monitor")
OPENINGS = ("", "", "", "Hi, ", "Hello! ", "Sorry, ", "Quick question: ", "Good morning, ")
ENDINGS = ("", "", "", ". Can you help?", ". Thanks!", ", what now?", ". It's urgent.", "!!")


def message(topic):
    phrase = chance.choice(TOPICS[topic][1].split("|"))
    phrase = phrase.format(thing=chance.choice(THINGS), days=chance.randint(3, 20))
    text = chance.choice(OPENINGS) + phrase + chance.choice(ENDINGS)
    if chance.random() < 0.3:  # A typo.
        at = chance.randrange(len(text))
        text = text[:at] + text[at + 1 :]
    return text


def requests(count):
    """Gives a text and its topic. One in eight has two topics, of which an agent takes either."""
    for _ in range(count):
        topic, other = chance.sample(list(TOPICS), 2)
        if chance.random() < 1 / 8:
            yield f"{message(topic)} Also: {message(other)}", chance.choice([topic, other])
        else:
            yield message(topic), topic


def support():
    for text, topic in requests(1_000):
        shown = [topic, *chance.sample(sorted(TOPICS.keys() - {topic}), 3)]
        candidates = [{"id": each, "text": TOPICS[each][0]} for each in chance.sample(shown, 4)]
        yield {"query": text, "candidates": candidates, "chosen": [topic]}


def tickets(count):
    for text, topic in requests(count):
        yield {"text": text, "category": topic}


KINDS = ("coffee", "tea", "olive oil", "chocolate", "pasta", "soap")
BRANDS = ("Alder", "Birch", "Cedar", "Damson")
PRODUCTS = [
    {
        "id": f"{kind.replace(' ', '-')}-{brand.lower()}-{size}",
        "text": f"{brand} {kind}, {size}",
        "brand": brand,
        "price": round(chance.uniform(2, 6) * (1.6 if size == "large" else 1), 2),
    }
    for kind in KINDS
    for brand in BRANDS
    for size in ("small", "large")
]


def shop_lists(count):
    """Each shopper likes one brand and a low price. Today's order is random."""
    brand_of = {f"user-{number}": chance.choice(BRANDS) for number in range(count // 12)}
    for number in range(count):
        user, kind = chance.choice(list(brand_of)), chance.choice(KINDS)
        shown = chance.sample([each for each in PRODUCTS if f" {kind}," in each["text"]], 6)
        on_sale = chance.choice(shown)
        appeal = [
            3 * (each["brand"] == brand_of[user]) + 1.5 * (each is on_sale) - 0.5 * each["price"]
            for each in shown
        ]
        (bought,) = chance.choices(shown, list(map(math.exp, appeal)))
        moment = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=50 * number)
        yield {
            "group": user,
            "timestamp": moment.isoformat(),
            "query": kind,
            "candidates": [
                {"id": each["id"], "features": {"on_sale": each is on_sale}} for each in shown
            ],
            "chosen": [bought["id"]],
        }


DEVICES = ("router", "camera", "thermostat", "doorbell", "speaker")
SUBJECTS = {
    "To restore factory settings on the {}, hold its rear button for ten seconds.": (
        "how do I wipe the {}|I am selling my {}, what should I do first|start over with my {}"
    ),
    "The {} has a two-year warranty, which covers faults but not water damage.": (
        "my {} died after a year|will you replace a broken {}|I dropped the {} in the sink"
    ),
    "New firmware for the {} installs by itself at night.": (
        "how do I update the {}|why did my {} restart at 3am|is my {} on the latest version"
    ),
    "If the light on the {} is amber, move it nearer to the hub.": (
        "my {} keeps going offline|the {} shows an orange light|weak signal on the {}"
    ),
    "Invite others to use the {} under Settings, Household.": (
        "can my partner control the {}|share the {} with my kids|add a second user to the {}"
    ),
}


def rag_lists(count):
    """In a fifth of the lists, the retriever has missed the passage that answers the question."""
    for _ in range(count):
        device, subject = chance.choice(DEVICES), chance.choice(list(SUBJECTS))
        question = chance.choice(OPENINGS) + chance.choice(SUBJECTS[subject].split("|"))
        near = [each.format(device) for each in SUBJECTS if each != subject]
        near += [subject.format(each) for each in DEVICES if each != device]
        right, shown = subject.format(device), chance.sample(near, 4)
        if chance.random() < 0.8:
            shown[chance.randrange(4)] = right
        chosen = [shown.index(right)] if right in shown else []
        yield {"query": question.format(device), "candidates": shown, "chosen": chosen}


def orders(count):
    """Each customer likes one brand, three kinds and low prices, and buys up to three at a time."""
    tastes = {
        f"c{number}": (chance.choices(BRANDS, [1, 2, 5, 1])[0], chance.sample(KINDS, 3))
        for number in range(count // 8)
    }
    for number in range(count):
        customer = chance.choice(list(tastes))
        brand, kinds = tastes[customer]
        day = datetime(2026, 1, 1) + timedelta(hours=3 * number)
        for kind in chance.sample(kinds, chance.randint(1, 3)):
            offered = [each for each in PRODUCTS if f" {kind}," in each["text"]]
            appeal = [(1 + 14 * (each["brand"] == brand)) / each["price"] ** 2 for each in offered]
            (bought,) = chance.choices(offered, appeal)
            yield {"customer_id": customer, "product_id": bought["id"], "date": f"{day:%F %H:%M}"}


def write(name, rows):
    rows = list(rows)
    with (HERE / name).open("w", newline="") as file:
        if name.endswith(".csv"):
            writer = csv.DictWriter(file, rows[0], lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)


if __name__ == "__main__":
    write("support.jsonl", support())
    write("tickets.csv", tickets(1_500))
    write("new-tickets.csv", tickets(400))
    write("shop/products.csv", PRODUCTS)
    write("shop/purchases.jsonl", shop_lists(1_500))
    write("rag/questions.jsonl", rag_lists(1_000))
    write("shop/orders.csv", orders(1_200))
