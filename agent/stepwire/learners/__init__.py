"""The online learners of Zuters, "Realizing Undelayed n-Step TD Prediction with Neural Networks"."""
