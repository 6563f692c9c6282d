"""The decisions of a sweep. They read its state and produce tasks, and use no Ray and no training code."""
