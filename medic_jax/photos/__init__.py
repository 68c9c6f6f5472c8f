"""The `photos` model: a trained MEDIC that describes changes between two photographs.

1. Align. The before picture is warped onto the after picture by a homography. If edges and
   keypoints give none, DINOv2's features are matched.
2. Encode. Each of about 441 cells has frozen DINOv2 features, and measures of how its pixels
   differ. The aligner's learned matching compares it with the other picture.
3. Route. MEDIC runs with `per_cell=True`, so its two routers choose the memory experts for each
   cell. A decoder draws maps of the changes, their types and their kinds: an object, a building,
   writing, a mark or a hole.
4. Find regions. A region is a connected patch whose probability peaks above 90%, or up to 95% where
   the pictures align poorly. In a picture of 400 pixels or more, the network also looks at the
   tiles in which the pixels differ most: up to four, or one for each megapixel up to 16. That finds
   a 40-pixel building in a scene of 3,000 x 3,000.
5. Describe. SigLIP names the objects, changed writing is read, and a template for each type gives
   the sentence.
"""
