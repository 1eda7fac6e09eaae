import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corpus_assets.core.errors import CorpusError
from corpus_assets.sft.marks import CannotMask, Part
from corpus_assets.sources.conversations import BadRow
from corpus_assets_tests.sft.chats import STOCK, TOOLS, A, S, T, U, call, chat, masker_for, masker_of, trained
from corpus_assets_tests.sft.packs import CHATML

END = "<|im_end|>"
TAGGED = CHATML.replace(
    "{{ m.content }}<|im_end|>",
    "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}{% endgeneration %}!"
    "{% generation %}<|im_end|>{% endgeneration %}{% else %}{{ m.content }}<|im_end|>{% endif %}",
)


def looped(body, after=""):
    return masker_for("{% for m in messages %}" + body + "{% endfor %}" + after)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("qwen3", [f"b{END}", f"<think>\n\n</think>\n\nc{END}"]),
        ("phi3", ["<think>notes</think>b<|end|>", "c<|end|>\n</s>"]),
        ("gemma", ["<think>notes</think>b<end_of_turn>", "c<end_of_turn>"]),
        ("glm4moe", ["\n<think></think>\nb<|user|>", "\n<think></think>\nc"]),
        ("mistral", [" <think>notes</think>b</s>", " c</s>"]),
        (
            "gptoss",
            ["<|channel|>final<|message|><think>notes</think>b<|end|>", "<|channel|>final<|message|>c<|return|>"],
        ),
    ],
)
def test_earlier_turns_that_render_differently(name, expected):
    assert trained(masker_of(name), U("a"), A("<think>notes</think>b"), U("ZEBRA"), A("c")) == expected


@pytest.mark.parametrize("text", ["ok", "assistant", "user\n", f"a{END}\n<|im_start|>user\nb", "{0} {} }", "9" * 40])
def test_every_message_alike_or_like_markup(text):
    conversation = chat(*[U(text), A(text)] * 3)
    masker = masker_for(CHATML)
    assert masker.mask(conversation).segments[1::2] == [text + END] * 3
    assert masker.analyse(conversation).segments[1::2] == [text + END] * 3


def test_fixed_text_after_the_end_of_a_turn_is_not_trained():
    masker = looped("<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n---\n", after="The end.")
    assert trained(masker, U("a"), A("b"), U("c"), A("d")) == [f"b{END}", f"d{END}"]


def test_a_template_that_trims():
    assert trained(masker_of("llama3"), U(" a "), A("\n b \n"), U("c"), A("d ")) == ["b<|eot_id|>", "d<|eot_id|>"]


@pytest.mark.parametrize(
    ("masker", "expected"),
    [
        (masker_for(CHATML), [f"d{END}"]),
        (masker_for(TAGGED), ["d", END]),
        (masker_of("glm4moe"), ["\n<think></think>\nd<|user|>"]),
    ],
)
def test_weight_zero_and_empty_replies_are_not_trained(masker, expected):
    turns = [U("a"), A("b", weight=0), U("c"), A("d"), U("e"), A(""), U("f"), A("g", weight=0)]
    assert trained(masker, *turns) == expected


def test_generation_tags_decide_where_there_are_some():
    masked = masker_for(TAGGED).mask(chat(U("a"), A("b")))
    assert (masked.segments[1:4], masked.unterminated) == (["b", "!", END], False)
    without_end = masker_for(TAGGED.replace("{% generation %}<|im_end|>{% endgeneration %}", END))
    assert without_end.mask(chat(U("a"), A("b"))).unterminated


def test_a_template_that_ignores_the_generation_prompt_still_has_headers():
    masker = looped("<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n")
    assert trained(masker, S("s"), U("a"), A("b"), U("c"), A("d")) == [f"b{END}", f"d{END}"]


def test_a_generation_prompt_that_is_not_the_header():
    masker = looped("<{{ m.role }}>{{ m.content }}<end>", "{% if add_generation_prompt %}<bot>{% endif %}")
    assert trained(masker, U("a"), A("b")) == ["b<end>"]


def test_plain_text_templates():
    prompt = "{% if add_generation_prompt %}Assistant:{% endif %}"
    turns = [U("a"), A("b\n\nUser: no"), U("c"), A("d")]
    masked = looped("{{ m.role | title }}: {{ m.content }}\n\n", prompt).mask(chat(*turns))
    assert (masked.segments[1::2], masked.unterminated) == ([" b\n\nUser: no", " d"], True)
    numbered = looped("[{{ loop.index }}] {{ m.role }}: {{ m.content | upper }}{{ eos_token }}")
    with pytest.raises(CannotMask):  # a short render numbers the turns differently
        numbered.mask(chat(*turns))
    assert trained(numbered, *turns[2:]) == ["D</s>"]


def test_text_that_the_template_looks_into():
    result = U("<tool_response>\nsunny\n</tool_response>")
    turns = [U("a"), A("<think>notes</think>b"), result, A("c")]
    assert trained(masker_of("qwen3"), *turns)[0] == f"<think>\nnotes\n</think>\n\nb{END}"
    [reply] = trained(masker_of("smollm3"), S("/no_think"), U("a"), A("b"))
    assert reply.endswith(f"</think>\nb{END}\n")


def test_turns_in_any_order():
    turns = [A("a"), U(""), A("b"), A("c"), S("s"), A("d"), U("e")]
    assert trained(masker_for(CHATML), *turns) == [text + END for text in "abcd"]
    assert trained(masker_of("qwen3_6"), S("s"), A("a"), U("b"), A("c"))[0] == f"a{END}"


def test_several_turns_of_which_nothing_is_printed():
    turns = [U("a"), *[A("", tool_calls=[call()]), T("b")] * 3, A("c")]
    assert trained(masker_of("phi4"), *turns) == [f"c{END}"]


def test_a_template_that_finds_the_last_user_turn_by_equality():
    assert trained(masker_of("mistral_nemo"), *[U("ok"), A("ok")] * 3, tools=TOOLS) == ["ok</s>"] * 3


def test_calls_that_share_an_id():
    rounds = [[A("", tool_calls=[call(name)]), T("b", tool_call_id="call00001")] for name in ("one", "two")]
    first, second = trained(masker_of("muse_glimmer"), U("a"), *rounds[0], *rounds[1])
    assert (first[:8], second[:8], second[-7:]) == (" to=one<", " to=two<", "<|eot|>")


def test_a_template_that_adds_to_the_last_question():
    addition = "{{ ' Think.' if m == messages | selectattr('role', '==', 'user') | list | last }}"
    masker = masker_for(CHATML.replace("{{ m.content }}", "{{ m.content }}" + addition))
    assert trained(masker, U("a"), A("b"), U("c"), A("d")) == [f"b{END}", f"d{END}"]


def test_a_name_in_the_header():
    masker = masker_for(CHATML.replace("{{ m.role }}", "{{ m.role }}{{ ' ' ~ m.name if m.name }}"))
    assert trained(masker, U("a"), A("b", name="Ada")) == [f"b{END}"]


def test_text_printed_after_the_results_of_its_own_calls():
    turns = [U("a"), A("b", tool_calls=[call()]), T("sunny", tool_call_id="call00001")]
    assert trained(masker_of("gemma4"), *turns) == [
        "<|tool_call>call:weather{}<tool_call|><|tool_response>",
        "b<turn|>",
    ]


@pytest.mark.parametrize(
    ("name", "turns", "lost"),
    [
        ("mistral_7b_v0_3", [S("s"), U("a"), A("b")], Part.SYSTEM_PROMPTS),
        ("llama3", [U("a"), A("", tool_calls=[call()])], Part.TOOL_CALLS),
        ("llama3_1", [U("a"), A("b", tool_calls=[call()])], Part.REPLIES),
        ("deepseekv3", [U("a"), A("<think>notes</think>b")], Part.REASONING),
        ("phi3", [U("a"), A("b"), T("sunny"), A("c")], Part.TOOL_RESULTS),
        ("qwen3", [U("a"), A("<think></think>b"), U("c"), A("d", reasoning_content="e")], 0),
    ],
)
def test_what_a_template_leaves_out_is_named(name, turns, lost):
    assert masker_of(name).mask(chat(*turns)).lost == lost


def test_tool_definitions_that_are_left_out():
    assert masker_for(CHATML).mask(chat(U("a"), A("b"), tools=TOOLS)).lost == Part.TOOL_DEFINITIONS


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("{{ m.role }}: {{ m.content | length }}", "does more with the messages' text"),
        ("{{ m.role }}: ", "does not print messages"),
        ("{% generation %}{{ m.role }}: {{ m.content }}{% endgeneration %}", "not to be trained on lies within"),
        ("{% generation %}{% endgeneration %}{{ m.content }}", "enclose no reply"),
        ("{{ m.role }}: {{ m.content }} (asked: {{ messages[0].content }})", "not to be trained on lies within"),
        ("{{ raise_exception('Images only.') }}", "Images only"),
    ],
)
def test_templates_that_cannot_be_masked_say_so(body, reason):
    with pytest.raises(CorpusError, match=f"Cannot mask the chat template of tok, as .*{reason}"):
        looped(body).require_maskable("tok")


def test_long_conversations_take_renders_of_bounded_size():
    masker = masker_for(CHATML)
    sizes, render = [], masker.template.render
    masker.template.render = lambda turns, **more: sizes.append(len(turns["messages"])) or render(turns, **more)
    turns = [U("a"), *[A("b", tool_calls=[call()]), T("c")] * 200]
    assert len(trained(masker, *turns)) == 200
    assert sum(sizes) < 20 * len(turns)


NOISE = ["", " ", "\n", "assistant", "user", "<think>", "</think>", END, "<|user|>", "[/INST]", '"', "é", "{}", "</s>"]
ROUNDS = st.lists(st.tuples(*[st.sampled_from(NOISE)] * 4, st.sampled_from("ppprwtT")), min_size=1, max_size=4)


def assert_right_or_refused(name, system, rounds):
    turns = [S("NOT")] * system
    for before_user, after_user, before, after, kind in rounds:
        turns.append(U(f"{before_user}NOT{after_user}"))
        calling = A(before and "YES", tool_calls=[call(city=f"YES{after}")])
        turns += [calling, T(after_user and "NOT", tool_call_id="call00001")] * {"t": 1, "T": 2}.get(kind, 0)
        more = {"r": {"reasoning_content": "YES"}, "w": {"weight": 0}}.get(kind, {})
        turns.append(A(before + ("NOT" if kind == "w" else "YES") + after, **more))
    try:
        masker_of(name).require_maskable(name)
        segments = masker_of(name).mask(chat(*turns)).segments
    except (BadRow, CorpusError) as error:
        assert name not in USUAL or not isinstance(error, CannotMask)  # noqa: PT017
        return
    assert "NOT" not in "".join(segments[1::2])
    assert "YES" not in "".join(segments[::2])


USUAL = ["qwen2_5", "qwen3", "llama3_1", "gemma3", "phi3", "mistral_nemo", "glm4moe", "gptoss"]


@given(st.sampled_from(USUAL), st.booleans(), ROUNDS)
def test_no_text_misleads_the_usual_templates(name, system, rounds):
    assert_right_or_refused(name, system, rounds)


@pytest.mark.slow
@settings(max_examples=3000)
@given(st.sampled_from(STOCK), st.booleans(), ROUNDS)
def test_no_text_misleads_any_template(name, system, rounds):
    assert_right_or_refused(name, system, rounds)
