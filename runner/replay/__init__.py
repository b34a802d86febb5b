"""The stores that hold transitions, and the samplers that draw batches from them."""
