"""Generates pairs of pictures with exact masks, types and nouns, to train `photos` on.

The pairs show photographs, table tops, crowds, cartoons, land, line art and pages, with up to 15
changes of whole objects or of parts. A scene is made of flat layers at several depths, which gives
parallax and occlusion. Light, shadows, season, foliage, rain, specks, focus and compression vary
without being changes.
"""
