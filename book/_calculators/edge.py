def show(chapter, **unused):
    pass
