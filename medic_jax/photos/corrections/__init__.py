"""Learns from a user's corrections what to make of the regions that `photos` finds.

The network's weights stay as they are. The model gains a memory of the corrected regions, and of up
to five spots in each pair that differ but were not reported. A region's key holds DINOv2's features
of it and of its scene, the network's own answer, and measures of its outline, such as whether it
joins two areas. As in MEDIC, one router decides whether a region counts, and another gives its
type. Both are Gaussian processes over the keys, fitted to the network's errors. The regions of that
type then supply the wording and the size of the box, and the most similar objects supply the noun.
"""
