"""Compares screens and documents, whose pixels are exact enough to be matched one by one.

1. Recognise. A pair is compared this way if both pictures are mostly free of noise and hold lines
   of writing, or are a few shapes and partly identical. Any other pair goes to the network for
   photographs. If that finds nothing in a picture that is otherwise an exact copy, this comparison
   checks it.
2. Cut. Each picture is cut into elements: lines of writing, icons and small pictures. The rest is
   background.
3. Match. Distinctive elements show how far each part of the page has shifted, and the others are
   found by their neighbours' shifts. No place is matched twice, so an inserted row is left over
   once.
4. Measure. Each match is compared in shape and ink. The thresholds rise with the differences that
   most lines of that pair show.
5. Read. Only the lines that differ are read, by the PP-OCR recogniser that comes with RapidOCR. It
   runs on the CPU, needs no download, and has its runtime's telemetry turned off. The words of a
   paragraph are compared in order, so those that flow to another line have not changed.
6. Compare the background, under the shifts of the elements around it.
"""
