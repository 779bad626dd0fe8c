import json
import shutil

import pytest

import synthetic
from pickrank import Ranker
from pickrank.data.encoder_choice import choose_encoder, language_misfits
from pickrank.encoders.languages import ForeignTexts
from pickrank.encoders.pins import EncoderPin, ModelPin
from pickrank.ingest.reader import Reader
from pickrank.system.storage import Location
from pretrained import CROSS_ENCODER, ENCODER, MULTILINGUAL_ENCODER, PROMPTED_ENCODER

pytestmark = pytest.mark.slow

# In each language: a lost password, a late parcel and a refund.
TICKETS = {
    "th": ["ฉันลืมรหัสผ่าน", "พัสดุยังมาไม่ถึง", "ฉันต้องการเงินคืน"],
    "zh": ["我忘记密码了", "包裹还没有到", "我要退款"],
    "ru": ["я забыл пароль", "посылка не пришла", "верните деньги"],
    "ar": ["نسيت كلمة المرور", "لم يصل الطرد بعد", "أريد استرداد نقودي"],
    "de": ["ich habe mein Passwort vergessen", "Wo ist mein Paket?", "Geld zurück bitte"],
    "es": ["olvidé mi contraseña", "dónde está mi pedido", "quiero un reembolso"],
}
CATEGORIES = ["password", "delivery", "refund"]
ENGLISH = [f"where is my order number {number}" for number in range(20)]
SWAHILI = ["nimesahau nenosiri langu", "kifurushi changu hakijafika", "nataka kurudishiwa pesa"]
CHEROKEE = ["ᎣᏏᏲ ᏙᎯᏧ", "ᏩᏙ ᎣᏍᏓ", "ᏣᎳᎩ ᎦᏬᏂᎯᏍᏗ"]


def rows_of(texts):
    return [{"text": text, "category": CATEGORIES[n % 3]} for n, text in enumerate(texts)]


@pytest.fixture
def dataset_of(tmp_path):
    return lambda rows: Reader().dataset(rows, Location(tmp_path))


@pytest.mark.parametrize("language", TICKETS)
def test_another_language_gets_the_multilingual_encoder(dataset_of, language):
    dataset = dataset_of(rows_of(TICKETS[language]))
    assert choose_encoder(dataset, None).name == MULTILINGUAL_ENCODER
    english = EncoderPin.resolve(ENCODER), ModelPin.resolve(CROSS_ENCODER)
    assert len(language_misfits(dataset, *english)) == 2


def test_a_minority_of_the_queries_or_the_items_alone_decide_too(dataset_of):
    passages = [{"query": query, "candidates": TICKETS["de"], "chosen": 0} for query in ENGLISH]
    for rows in rows_of(ENGLISH + TICKETS["zh"]), passages:
        assert choose_encoder(dataset_of(rows), None).name == MULTILINGUAL_ENCODER


@pytest.mark.parametrize(
    "texts",
    [
        [*ENGLISH, "crème brûlée", "我要退款"],
        [f"SKU-{number} xk{number}z" for number in range(20)],
        ["Lorem ipsum dolor sit amet", "consectetur adipiscing elit", "ut labore et dolore"],
        ["👍", "12.50", "?"],
    ],
)
def test_english_and_what_is_no_language_keep_the_english_encoder(dataset_of, texts):
    dataset = dataset_of(rows_of(texts))
    assert (pin := choose_encoder(dataset, None)).name == ENCODER
    assert not language_misfits(dataset, pin)


@pytest.mark.parametrize(("texts", "why"), [(SWAHILI, "'sw'"), (CHEROKEE, "does not know")])
def test_a_language_that_no_default_reads_is_named(dataset_of, texts, why):
    dataset = dataset_of(rows_of(texts))
    (misfit,) = language_misfits(dataset, choose_encoder(dataset, None))
    assert why in misfit


def test_thai_tickets_are_routed_by_default(caplog):
    model = synthetic.fit(rows_of(TICKETS["th"]) * 7, epochs=0, adapter_epochs=0)
    assert [Ranker(model).rank(text).results[0].id for text in TICKETS["th"]] == CATEGORIES
    assert "poorly" not in caplog.text


def test_check_and_training_say_that_a_named_encoder_does_not_suit(cli, caplog, tmp_path):
    data = synthetic.write_jsonl(tmp_path / "a.jsonl", rows_of(TICKETS["ru"]) * 7)
    synthetic.plan(data, encoder=ENCODER)
    assert "is made for English, but texts are in 'ru'" in caplog.text
    result = json.loads(cli("check", data, "--encoder", ENCODER, "--json").out)
    assert "unread_language" in {problem["kind"] for problem in result["problems"]}


def test_a_renamed_copy_of_e5_keeps_its_prompts_or_the_run_says_so(dataset_of, caplog, tmp_path):
    caplog.set_level("INFO", "pickrank")
    card = EncoderPin.resolve(PROMPTED_ENCODER).file("README.md")
    folder, dataset = tmp_path / "renamed", dataset_of(rows_of(ENGLISH))
    shutil.copytree(card.parent, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    pin = choose_encoder(dataset, str(folder))
    assert (pin.query_prompt, pin.candidate_prompt) == ("query: ", "passage: ")
    assert "no prompts" not in caplog.text
    (folder / "README.md").unlink()
    assert not choose_encoder(dataset, str(folder)).query_prompt
    assert "names no prompts" in caplog.text


@pytest.mark.parametrize(
    ("word", "is_foreign"), [("手机壳", True), ("чехол", True), ("5 μm", False)]
)
def test_a_word_of_another_script_counts_among_latin_names(word, is_foreign):
    names = ["iPhone 15 Pro Max", "Samsung Galaxy S24", "MacBook Air", "AirPods Pro"]
    assert bool(ForeignTexts.among([f"{name} {word}" for name in names])) == is_foreign


def test_short_queries_show_their_language_together():
    queries = ["zapatos rojos", "camisa de hombre", "vestido largo", "gafas de sol", "reloj"]
    assert ForeignTexts.among([*queries, "mochila escolar", "lavadora"]).language == "es"
