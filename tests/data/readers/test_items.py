from pickrank.data.readers.reader import Reader


def test_an_items_text_does_not_depend_on_the_order_of_its_fields():
    fields = {"id": "a", "size": "large", "colour": "red", "title": "Mug"}
    for item in (fields, dict(reversed(fields.items()))):
        assert Reader({"catalogue": [item]}).catalogue.contents.texts.tolist() == ["Mug red large"]
