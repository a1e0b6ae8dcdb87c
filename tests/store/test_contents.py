from legionpy._base.content import PIECE, InMemory


def test_released_content_is_deleted_once_nobody_holds_it(store):
    shared, own, kept = (InMemory(bytes([n]) * (PIECE + 1)) for n in range(3))
    store.put_contents("a", [shared, own, kept])
    store.put_contents("b", [shared])

    def sizes():
        return [sum(map(len, store.read_content(each.hash))) for each in (shared, own, kept)]

    store.release_contents("a", [shared.hash, own.hash, "never put"])
    store.release_contents("b", [kept.hash])
    assert sizes() == [shared.size, 0, kept.size]
    store.release_contents("b", [shared.hash])
    assert sizes() == [0, 0, kept.size]
    store.put_contents("a", [own])
    assert sizes() == [0, own.size, kept.size]
