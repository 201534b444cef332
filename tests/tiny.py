"""Small, randomly initialised stand-ins for models whose weights do not load in CI, saved as the real ones are."""

import warnings

import torch

from faceshell import models

LAYERS = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
TEMPLATE = (
    "{% for each in messages[0].content %}{{ each.text if each.type == 'text' else '<image>' }}{% endfor %} ASSISTANT:"
)


def diffusion(folder):
    import diffusers
    import transformers

    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        from controlnet_aux.open_pose import face, model

    (pose := folder / models.OPENPOSE.name).mkdir(parents=True)
    # OpenPose has one size. Expanded from single numbers, its weights take no room.
    for file, network, skipped in [("body_pose_model.pth", model.bodypose_model, 1), ("facenet.pth", face.FaceNet, 0)]:
        with torch.device("meta"):
            shapes = network().state_dict()
        weights = {name.split(".", skipped)[-1]: torch.zeros(()).expand(each.shape) for name, each in shapes.items()}
        torch.save(weights, pose / file)

    blocks = {"block_out_channels": (8, 16), "layers_per_block": 1, "norm_num_groups": 4}
    unet = diffusers.UNet2DConditionModel(
        32,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=32,
        attention_head_dim=2,
        **blocks,
    )
    guide = diffusers.ControlNetModel.from_unet(unet, conditioning_embedding_out_channels=(4, 8))
    for weight in guide.parameters():  # some begin at zero, and would ignore the pose
        torch.nn.init.normal_(weight, std=0.2)
    guide.save_pretrained(folder / models.CONTROLNET.name)
    letters = [chr(code) + end for code in range(33, 127) for end in ("", "</w>")]
    words = {word: index for index, word in enumerate(["<|startoftext|>", "<|endoftext|>", *letters])}
    text = transformers.CLIPTextConfig(
        vocab_size=len(words), max_position_embeddings=160, bos_token_id=0, eos_token_id=1, **LAYERS
    )
    diffusers.StableDiffusionPipeline(
        diffusers.AutoencoderKL(
            down_block_types=["DownEncoderBlock2D"] * 2, up_block_types=["UpDecoderBlock2D"] * 2, **blocks
        ),
        transformers.CLIPTextModel(text),
        transformers.CLIPTokenizer(words, [], model_max_length=160),
        unet,
        diffusers.PNDMScheduler(steps_offset=1),
        None,
        None,
        requires_safety_checker=False,
    ).save_pretrained(folder / models.DIFFUSION.name)
    return folder


def judge(kind, folder):
    """An image-text model of one of the paper's families, with a real tokenizer."""
    import transformers as t

    torch.manual_seed(0)
    special = {"image_token": "<image>", "video_token": "<row_1_col_1>"} if kind != "blip-2" else {}
    tokenizer = models.pretrained("AutoTokenizer", models.SMOLVLM.name, extra_special_tokens=special)
    image, text = (
        tokenizer.convert_tokens_to_ids("<image>"),
        LAYERS | {"vocab_size": len(tokenizer), "num_key_value_heads": 2},
    )
    vision, size, grid = LAYERS | {"image_size": 32, "patch_size": 8}, {"height": 32, "width": 32}, [[32, 32], [64, 64]]
    chat = {"tokenizer": tokenizer, "chat_template": TEMPLATE}
    if kind == "llava-next":
        config = t.LlavaNextConfig(
            vision_config=t.CLIPVisionConfig(**vision),
            text_config=t.LlamaConfig(**text),
            image_token_index=image,
            image_grid_pinpoints=grid,
        )
        pictures = t.LlavaNextImageProcessor(size={"shortest_edge": 32}, crop_size=size, image_grid_pinpoints=grid)
        processor = t.LlavaNextProcessor(
            pictures, patch_size=8, vision_feature_select_strategy="default", num_additional_image_tokens=1, **chat
        )
    elif kind == "llava-onevision":
        config = t.LlavaOnevisionConfig(
            vision_config=t.SiglipVisionConfig(**vision),
            text_config=t.Qwen2Config(**text),
            image_token_index=image,
            image_grid_pinpoints=grid,
        )
        pictures = t.LlavaOnevisionImageProcessor(size=size, image_grid_pinpoints=grid)
        processor = t.LlavaOnevisionProcessor(
            pictures,
            video_processor=t.LlavaOnevisionVideoProcessor(),
            num_image_tokens=16,
            vision_feature_select_strategy="full",
            **chat,
        )
    elif kind == "videollama3":
        config = t.VideoLlama3Config(
            vision_config=t.VideoLlama3VisionConfig(patch_size=14, **LAYERS),
            text_config=t.Qwen2Config(**text),
            image_token_id=image,
        )
        processor = t.VideoLlama3Processor(
            t.VideoLlama3ImageProcessor(), video_processor=t.VideoLlama3VideoProcessor(), **chat
        )
    else:
        language = t.OPTConfig(vocab_size=len(tokenizer), ffn_dim=32, word_embed_proj_dim=32, **LAYERS)
        parts = {
            "vision_config": vision,
            "qformer_config": LAYERS | {"encoder_hidden_size": 32},
            "text_config": language.to_dict(),
        }
        config = t.Blip2Config(num_query_tokens=4, image_token_index=image, **parts)
        processor = t.Blip2Processor(t.BlipImageProcessor(size=size), tokenizer, num_query_tokens=4)
    t.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)
