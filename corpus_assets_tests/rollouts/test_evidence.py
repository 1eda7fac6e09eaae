import pytest

from corpus_assets.rollouts.evidence import prompt_key


@pytest.mark.parametrize(
    "prompt",
    [
        "Why?",
        [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Why?"},
            {"role": "user", "content": "b"},
        ],
        [{"role": "user", "content": [{"type": "text", "text": "Why?"}]}],
        "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>user\nb<|im_end|>\n",
        "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\nWhy?<|eot_id|>",
        "<bos><start_of_turn>user\nWhy?<end_of_turn>\n<start_of_turn>model\n",
        "Be brief.<｜User｜>Why?<｜Assistant｜><think>",
        "<|start|>system<|message|>Be brief.<|end|><|start|>user<|message|>Why?<|end|><|start|>assistant",
        "[gMASK]<sop><|user|>\nWhy?<|assistant|>",
    ],
)
def test_the_split_key_is_the_first_user_turn(prompt):
    assert prompt_key(prompt).strip() == "Why?"


def test_prompts_that_are_no_conversation_keep_keys_of_their_own():
    prompts = [[{"role": "user", "content": [{"type": "image", "image": name}]}] for name in "ab"] + [[1, 2], None]
    assert len({prompt_key(prompt) for prompt in prompts}) == 4
