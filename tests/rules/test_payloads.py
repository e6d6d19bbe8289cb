"""A payload arrives equal to what was sent, or the call is refused with the field's name."""

import dataclasses
import enum
import random
from collections import OrderedDict
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Generic, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pendulum
import pydantic
import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, Field, PlainSerializer, SecretStr
from pydantic.alias_generators import to_camel

from dueline import App, DuelineError, Move, Rejected, Run, SetupError
from dueline._commands import payloads
from dueline.testing import Sandbox

T = TypeVar("T")
MOMENT = datetime(2040, 3, 1, 9, 0, 0, 5, tzinfo=UTC)


class Colour(enum.Enum):
    RED = "red"
    BLUE = 2


class Size(enum.StrEnum):
    LARGE = "large"


class Label(str):
    pass


class Money(Decimal):
    pass


class Cat(BaseModel):
    name: str = ""


class Dog(BaseModel):
    name: str = ""


class Kitten(Cat):
    age: int = 0


# Each is a type and a value. The first always arrive; the others must arrive or be refused.
CARRIED = [
    (bool, True),
    (int, 2**70),
    (float, 0.1),
    (str | None, None),
    (str, Label("null **********")),
    (int | str, "7"),
    (Decimal, Decimal("1.10")),
    (Decimal, Money("12345678901234567890.01")),
    (bytes, b"abc"),
    (UUID, UUID(int=7)),
    (Size, Size.LARGE),
    (set[int], {1, 2}),
    (frozenset[str], frozenset("ab")),
    (tuple[int, str], (1, "a")),
    (dict[str, date], {"a": date(2040, 3, 1)}),
    (dict[str, int], OrderedDict(a=1)),
    (datetime, MOMENT),
    (datetime, MOMENT.replace(tzinfo=None)),
    (datetime, MOMENT.astimezone(ZoneInfo("Asia/Kolkata"))),
    (datetime, pendulum.datetime(2040, 3, 1, tz="Europe/Paris")),
    (date, pendulum.date(2040, 3, 1)),
    (time, time(9, 30)),
    (timedelta, timedelta(days=-1, microseconds=3)),
    (Any, {"a": [1, None]}),
    (Cat, Cat(name="Tom")),
]
DOUBTFUL = [
    (SecretStr, SecretStr("hunter2")),
    (pydantic.SecretBytes, pydantic.SecretBytes(b"hunter2")),
    (float, float("inf")),
    (Colour, Colour.BLUE),
    (dict[int, str], {1: "a"}),
    (Any, MOMENT),
    (Any, {1, 2}),
    (Any, {1: "a"}),
    (Any, Cat(name="Tom")),
    (dict[tuple[int, int], int], {(1, 2): 3}),
    (dict[int | str, int], {1: 1, "1": 2}),
    (str | Decimal, Decimal("1.5")),
    (str | datetime, MOMENT),
    (list[int] | set[int], {1}),
    (Cat | Dog, Dog(name="Rex")),
    (Cat, Kitten(name="Tom", age=1)),
    (Annotated[float, PlainSerializer(round)], 1.26),
    (Annotated[int, PlainSerializer(lambda cents: f"{cents} cents")], 5),
    (Annotated[int, pydantic.AfterValidator(lambda number: number * 2)], 5),
]
ALIASES = [
    {},
    {"alias": "{}_a"},
    {"serialization_alias": "{}_s"},
    {"validation_alias": "{}_v"},
    {"validation_alias": "{}_v", "serialization_alias": "{}_s"},
]
CONFIGS = [
    {},
    {"extra": "forbid"},
    {"extra": "allow"},
    {"frozen": True},
    {"alias_generator": to_camel},
    {"alias_generator": pydantic.AliasGenerator(serialization_alias=str.upper)},
]


class Computing(BaseModel):
    @pydantic.computed_field
    def total(self) -> int:
        return 3


def generate(choose, doubtful, depth=0):
    """A record of a new class. It has at most one doubtful field, which is named `odd_one`."""
    fields = {f"field_{n}": choose.choice(CARRIED) for n in range(choose.randint(1, 3))}
    is_model = choose.random() < 0.6
    options = {name: {} for name in [*fields, "inner", "odd_one"]}
    if depth < 2 and choose.random() < 0.4:
        inner = generate(choose, doubtful, depth + 1)
        kind = type(inner)
        fields["inner"] = choose.choice(
            [(kind, inner), (list[kind], [inner]), (dict[str, kind], {"a": inner})]
        )
    elif doubtful and is_model and choose.random() < 0.2:
        fields["odd_one"], options["odd_one"] = (int, 5), {"exclude": True}
    elif doubtful:
        fields["odd_one"] = choose.choice(DOUBTFUL)
    values = {name: value for name, (_, value) in fields.items()}
    if not is_model:
        return dataclasses.make_dataclass(
            "Record", [(name, kind) for name, (kind, _) in fields.items()]
        )(**values)
    for name in fields:
        aliases = {key: alias.format(name) for key, alias in choose.choice(ALIASES).items()}
        if "validation_alias" in aliases:
            alias = aliases["validation_alias"]
            forms = [alias, AliasPath(alias, 0), AliasChoices(alias, AliasPath("other", alias))]
            aliases["validation_alias"] = choose.choice(forms)
        options[name] |= aliases | choose.choice([{}, {"default": None}])
    model = pydantic.create_model(
        "Model",
        __base__=choose.choice([BaseModel, Computing]),
        __cls_kwargs__=choose.choice(CONFIGS),
        **{name: (kind, Field(**options[name])) for name, (kind, _) in fields.items()},
    )
    return model.model_validate(values, by_name=True, by_alias=False)


def carry(payload, way="activity", kind=None):
    """Send a payload in one of the ways there are, and return what the activity is given."""
    app, given = App(), []

    def receive(run):
        given.append(run.payload)

    receive.__annotations__["run"] = Run[kind or type(payload)]
    activity = app.activity(receive)
    flow = app.workflow("flow", start="a")
    flow.activity(source="a", target="b", name="move")(lambda run: Move("b", payload))
    flow.activity(source="b", target="c")(activity)
    short = app.workflow("short", start="a")
    short.activity(source="a", target="b")(activity)
    if way == "declared":
        app.schedule(activity, payload, every="1h", times=1)
    with Sandbox(app) as sandbox:
        match way:
            case "activity":
                sandbox.client.schedule(activity, payload)
                sandbox.assert_scheduled(activity, payload)
            case "name":
                sandbox.client.schedule_many([{"activity": "receive", "payload": payload}])
            case "start":
                sandbox.client.start(short, payload)
            case "move":
                sandbox.client.start(flow)
        sandbox.drain()
    return given[0]


WAYS = ["activity", "name", "start", "move", "declared"]


@pytest.mark.parametrize("seed", range(75))
def test_a_generated_record_arrives_equal(seed):
    sent = generate(random.Random(seed), doubtful=False)
    assert carry(sent, WAYS[seed % len(WAYS)]) == sent


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize("seed", range(200))
def test_a_doubtful_record_arrives_equal_or_is_refused_by_name(seed):
    sent = generate(random.Random(seed), doubtful=True)
    try:
        payloads.decoder(type(sent))
    except TypeError:  # such as for a union of two models in a dataclass
        with pytest.raises(SetupError, match="cannot be used"):
            carry(None, kind=type(sent))
        return
    try:
        assert carry(sent, WAYS[seed % len(WAYS)]) == sent
    except DuelineError as error:
        assert "does not fit" not in str(error), "it was refused only by the activity"
        assert "oddone" in str(error).lower().replace("_", "")
        assert "hunter2" not in str(error)


class Invoice(BaseModel):
    paid: bool = Field(False, serialization_alias="isPaid")


class Login(BaseModel):
    password: SecretStr = Field(min_length=12)


class Revealed(BaseModel):
    password: Annotated[SecretStr, PlainSerializer(SecretStr.get_secret_value)]


class Blob(BaseModel):
    data: bytes


class Hidden(BaseModel):
    cents: int = Field(0, exclude=True)
    _token: str = ""


@dataclasses.dataclass
class Box(Generic[T]):
    item: T


@dataclasses.dataclass
class Loose:
    note: str = None
    extra: Any = None


def test_a_serialization_alias_is_still_written_and_is_read():
    assert carry(Invoice(paid=True), kind=Any) == {"isPaid": True}
    assert carry({"isPaid": True}, kind=Invoice).paid
    assert carry({"paid": True}, kind=Invoice).paid


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", [Any, None])
def test_a_secret_is_refused(way, kind):
    with pytest.raises(DuelineError, match=r"`payload\.password` .* stored in the clear"):
        carry(Login(password="correct horse"), way, kind)


@pytest.mark.parametrize(
    ("payload", "words"),
    [
        ({"a": [SecretStr("x")]}, r"`payload\.a\[0\]` is a secret"),
        ({"a": [Hidden(cents=5)]}, r"`payload\.a\[0\]\.cents` is 5, but on arrival it would be 0"),
        (Loose(extra=Hidden(cents=5)), r"`payload\.extra\.cents`"),
        ([Loose("a", MOMENT)], r"`payload\[0\]\.extra`"),
        (Box(float("nan")), r"`payload\.item` holds NaN"),
        ([Blob(data=b"\xff")], r"`payload\[0\]\.data` cannot be written"),
        ({"a": object()}, r"`payload\.a` cannot be written"),
    ],
)
def test_a_signal_is_refused_with_the_path(payload, words):
    with Sandbox() as sandbox, pytest.raises(Rejected, match=words):
        sandbox.client.signal("task", "paid", payload)


def test_what_the_activitys_type_would_drop_is_refused():
    with pytest.raises(Rejected, match=r"`payload\[0\]\.age` is 1, but .* absent"):
        carry([Kitten(age=1)], kind=list[Cat])


def test_a_dataclass_that_changes_itself_on_arrival_is_refused():
    @dataclasses.dataclass
    class Price:
        cents: int

        def __post_init__(self):
            self.cents *= 100

    with pytest.raises(Rejected, match=r"`payload\.cents` is 500, but .* 50000"):
        carry(Price(5))


def test_a_private_attribute_that_was_set_is_refused():
    payload = Hidden()
    payload._token = "abc"
    with pytest.raises(Rejected, match="_token"):
        carry(payload)


@pytest.mark.parametrize("way", ["activity", "name"])
@pytest.mark.parametrize(
    ("sent", "kind", "expected"),
    [
        (Revealed(password="x"), Revealed, Revealed(password="x")),
        (Hidden(), Hidden, Hidden()),
        (Box(Cat()), Box[Cat], Box(Cat())),
        (Cat(name="Tom"), Dog, Dog(name="Tom")),
        (Cat(name="Tom"), dict, {"name": "Tom"}),
        (Computing(), Any, {"total": 3}),
        (Loose(), Any, {"note": None, "extra": None}),
        ({"at": MOMENT, "ids": (1,)}, Any, {"at": "2040-03-01T09:00:00.000005Z", "ids": [1]}),
    ],
)
def test_what_loses_nothing_is_accepted(way, sent, kind, expected):
    assert carry(sent, way, kind) == expected


def test_a_time_in_a_repeated_hour_is_accepted():
    moment = datetime(2040, 10, 28, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))
    assert carry(Box(moment), kind=Box[datetime]).item.timestamp() == moment.timestamp()


@pytest.mark.parametrize(
    "sent",
    [
        Label("a"),
        Money("1.10"),
        OrderedDict(a=1),
        pendulum.datetime(2040, 3, 1, tz="Asia/Tokyo"),
        pendulum.date(2040, 3, 1),
        pendulum.time(9, 30),
        pendulum.duration(days=-9, seconds=5),
    ],
    ids=repr,
)
def test_a_subclass_of_a_standard_type_arrives_as_itself(sent):
    got = carry(Box(sent), kind=Box[type(sent)]).item
    assert (type(got), got) == (type(sent), sent)


def test_a_subclass_of_a_standard_type_is_a_time_or_a_duration():
    at, hour = pendulum.datetime(2040, 3, 1, tz="Asia/Tokyo"), pendulum.duration(hours=1)
    with Sandbox(now=at - hour) as sandbox:
        sandbox.client.schedule("a", at=at, expires=hour, every=hour, until=at.add(days=1))
        sandbox.client.schedule("a", delay=hour, retry={"backoff": hour})
        assert [it.due_at for it in sandbox.scheduled()] == [at, at]


class Order(BaseModel, use_enum_values=True):
    skus: Sequence[str] = ()
    colour: Colour = Colour.RED
    amount: Decimal = 0.1
    _client: object = pydantic.PrivateAttr(default_factory=object)
    _loaded: datetime = pydantic.PrivateAttr(default_factory=datetime.now)


@dataclasses.dataclass
class Stamped:
    cents: int
    stamp: int = dataclasses.field(init=False)

    def __post_init__(self):
        self.stamp = random.getrandbits(60)


class Account(BaseModel):
    name: str
    password: str = Field(exclude=True)


class Doubled(BaseModel):
    cents: Annotated[int, pydantic.AfterValidator(lambda cents: cents * 2)]


class Entity(Hidden):
    def __eq__(self, other):
        return isinstance(other, Entity)

    __hash__ = None


class Bill(BaseModel):
    paid: bool = False


def flat(kind, value):
    return dataclasses.make_dataclass("Flat", [("value", kind)])(value)


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize("way", WAYS)
def test_what_the_caller_never_gave_is_not_compared(way):
    got = carry(Order(), way)
    assert (list(got.skus), got.colour, got.amount) == ([], "red", Decimal("0.1"))
    assert carry(Stamped(5), way).cents == 5


@pytest.mark.parametrize("way", ["activity", "move"])
@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (Any, (1, 2), [1, 2]),
        (list[int], (1, 2), [1, 2]),
        (Decimal, 0.1, Decimal("0.1")),
        (Decimal, "0.1", Decimal("0.1")),
        (str, UUID(int=7), str(UUID(int=7))),
    ],
)
def test_a_value_arrives_as_the_declared_type(way, kind, value, expected):
    assert carry(flat(kind, value), way).value == expected


@pytest.mark.parametrize(
    ("sent", "kind", "expected"),
    [
        (Account(name="Tom", password="x"), Cat, Cat(name="Tom")),
        (Account(name="Tom", password="x"), dict[str, Any], {"name": "Tom"}),
        (Doubled(cents=1), dict, {"cents": 2}),
    ],
)
def test_only_the_activitys_type_is_checked_if_it_is_known(sent, kind, expected):
    assert carry(sent, kind=kind) == expected


@pytest.mark.parametrize(
    ("sent", "kind", "name"),
    [
        (flat(str, b"abcd"), None, "value"),
        (flat(bytes, "abcd"), None, "value"),
        (flat(float, Decimal("0.1")), None, "value"),
        (flat(float, 2**53 + 1), None, "value"),
        (flat(date, MOMENT), None, "value"),
        (Entity(cents=500), None, "cents"),
        (Box(Entity(cents=500)), Box[Entity], "item.cents"),
        (Invoice(paid=True), Bill, "paid"),
    ],
)
def test_a_change_that_annotations_or_equality_hide_is_refused(sent, kind, name):
    with pytest.raises(Rejected, match=f"`payload.{name}`"):
        carry(sent, kind=kind)


def test_a_default_that_looks_like_a_schema_is_left_alone():
    class Form(Invoice):
        default: Invoice = Invoice(paid=True)
        layout: dict = Field({"type": "model-fields"})

    assert carry(Form(paid=True)) == Form(paid=True)
