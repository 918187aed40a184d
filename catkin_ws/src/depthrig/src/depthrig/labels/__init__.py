"""From points to labels: motion, gathering, occlusion and surfaces."""
