"""The linear readout of a layer, on arrays only."""
