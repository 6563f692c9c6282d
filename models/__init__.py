"""Networks, blocks and losses.

Every network maps frames (N, 1, H, W) to logits of the same shape. In training, further channels may follow the first:
side outputs for deep supervision.
"""
