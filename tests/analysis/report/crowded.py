"""The names in the `crowded` analysis. Those of a kind differ only in their middle."""

MODELS = [
    f"vit_base_patch16_clip_224.{data}_ft_in12k_in1k" for data in ("laion2b", "openai", "dfn")
]
LAYERS = [
    [f"encoder_stages_{number}_blocks_attention_output_projection" for number in range(count)]
    for count in (5, 2, 2)
]
CONDITIONS = [f"backward mask, after {20 * 2**step} ms, with feedback" for step in range(8)]
CLASSES = [f"household object {letter} from the kitchen" for letter in "abcdefghijklmnop"]
