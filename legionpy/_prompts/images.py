"""What a model is told of the images that its tools returned."""


def shown(name: str, number: int) -> str:
    return f"Image {number} of this step is from {name}."


def unfit(name: str, most_bytes: int, most_pixels: int) -> str:
    return (
        f"An image from {name} can't be shown to you. Only a whole, still PNG, JPEG, GIF or WebP "
        f"can, of up to {most_bytes / 1e6:g} MB and {most_pixels:,} pixels a side."
    )


def no_room(name: str) -> str:
    return f"An image from {name} is not shown: with the others of this step it is too large."


def too_many(name: str, most: int) -> str:
    return f"From {name} on, further images are not shown: a step shows at most {most}."
